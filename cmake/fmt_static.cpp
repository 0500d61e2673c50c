#include <fmt/format-inl.h>

// What fmt 9's headers declare `extern template`.
template fmt::detail::thousands_sep_result<char> fmt::detail::thousands_sep_impl<char>(locale_ref);
template char fmt::detail::decimal_point_impl<char>(locale_ref);
