#include "capture/writer.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <zstd.h>

#include <algorithm>
#include <ctime>

#include "options/quantities.hpp"
#include "support/background.hpp"

namespace unstick::capture {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view unfinished_prefix = ".unfinished-capture-";

/// A thread costs more than compressing this much.
constexpr size_t small_piece = size_t{256} << 10;

[[noreturn]] void fail_to(const std::string& action, int error = errno) {
  throw std::system_error(error, std::generic_category(), "can't " + action);
}

Descriptor create(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file) fail_to("make its file");
  return file;
}

void write_at(const Descriptor& file, std::string_view bytes, uint64_t offset) {
  // A write past this limit would end the program with a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes.size() > limit.rlim_cur)
    fail_to("write it", EFBIG);
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(pwrite(file.get(), bytes.data(), bytes.size(), offset));
    if (written < 0) fail_to("write it");
    bytes.remove_prefix(written);
    offset += written;
  }
}

/// A network's file system may tell of a full disk only now.
void close_checked(Descriptor file) {
  if (close(file.release()) != 0) fail_to("write it");
}

}  // namespace

void check_writable(const fs::path& directory) {
  fs::path nearest = directory;
  while (access(nearest.c_str(), F_OK) != 0 && errno == ENOENT) nearest = nearest.parent_path();
  if (access((nearest / ".").c_str(), W_OK | X_OK) == 0) return;
  const std::string why = std::generic_category().message(errno);
  throw options::BadValue("can't save captures in '" + directory.string() + "': " + why);
}

Writer::Unfinished::~Unfinished() {
  std::error_code ignored;
  if (!path.empty()) fs::remove_all(path, ignored);
}

Writer::Writer(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  std::string name = directory / (std::string(unfinished_prefix) + "XXXXXX");
  if (mkdtemp(name.data()) == nullptr)
    fail_to("make a directory in " + directory.string(), error ? error.value() : errno);
  unfinished_.path = name;
  // Counted with this one in place, so that processes which fault together keep to the limit too.
  const auto is_capture = [](const fs::directory_entry& each) {
    const std::string own = each.path().filename();
    return own.ends_with(suffix) || own.starts_with(unfinished_prefix);
  };
  if (std::cmp_greater(std::count_if(fs::directory_iterator(directory), {}, is_capture), most_captures))
    throw std::runtime_error(
        fmt::format("{} has {} captures already; move or delete some", directory.string(), most_captures));
  file_ = create(unfinished_.path / data_name);
}

Writer::~Writer() {
  for (const Slot& each : slots_) {
    if (each.done.valid()) each.done.wait();
  }
}

void Writer::store(Slot& slot, Piece& piece) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  // The program is waiting, so speed counts for more than size.
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, -1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  slot.frame.resize(std::max(slot.frame.size(), ZSTD_compressBound(slot.bytes.size())));
  piece.stored = ZSTD_compress2(context.get(), slot.frame.data(), slot.frame.size(), slot.bytes.data(),
                                slot.bytes.size());
  if (ZSTD_isError(piece.stored) != 0) throw std::runtime_error(ZSTD_getErrorName(piece.stored));
  piece.offset = end_.fetch_add(piece.stored);
  write_at(file_, {slot.frame.data(), piece.stored}, piece.offset);
}

void Writer::add(Data& data, Range part, FunctionRef<void(std::span<char>)> fill, const Inspect& inspect) {
  Slot& slot = slots_[next_slot_++ % slots_.size()];
  if (slot.done.valid()) slot.done.get();
  slot.bytes.resize(part.size);
  fill(slot.bytes);
  Piece& piece = data.pieces.emplace_back(Piece{part.start, part.size});
  const auto task = std::make_shared<std::packaged_task<void()>>([this, &slot, &piece, inspect] {
    if (inspect) inspect(slot.bytes);
    store(slot, piece);
  });
  slot.done = task->get_future();
  if (part.size <= small_piece || !start_in_background([task] { (*task)(); })) (*task)();
}

void Writer::add_whole(Data& data, std::string_view bytes) {
  data.bytes = bytes.size();
  for (size_t at = 0; at < bytes.size(); at += largest_piece) {
    const std::string_view part = bytes.substr(at, largest_piece);
    add(data, {at, part.size()}, [&](std::span<char> into) { part.copy(into.data(), into.size()); });
  }
}

void Writer::wait() {
  for (Slot& each : slots_) {
    if (each.done.valid()) each.done.get();
  }
}

fs::path Writer::finish(Manifest& manifest) {
  wait();
  manifest.data_bytes = end_;
  Slot& copy = slots_.front();
  copy.bytes = to_text(manifest);
  if (copy.bytes.size() > largest_manifest) throw std::runtime_error("its manifest would be too large");
  Piece unlisted;
  store(copy, unlisted);
  close_checked(std::move(file_));
  Descriptor text = create(unfinished_.path / manifest_name);
  write_at(text, copy.bytes, 0);
  close_checked(std::move(text));

  const std::string unique = unfinished_.path.filename().string().substr(unfinished_prefix.size());
  const std::time_t time = std::chrono::system_clock::to_time_t(manifest.event.time);
  std::tm parts{};
  std::array<char, 32> date{};
  std::strftime(date.data(), date.size(), "%Y%m%d-%H%M%S", gmtime_r(&time, &parts));
  fs::path path = unfinished_.path.parent_path() /
                  fmt::format("{}-{}-{}{}", date.data(), manifest.event.pid, unique, suffix);
  fs::rename(unfinished_.path, path);
  unfinished_.path.clear();
  return path;
}

}  // namespace unstick::capture
