#pragma once

#include "report/journal.hpp"

namespace unstick::report {

/// For refusals and shortages, which some programs provoke by the thousand. The first of each is published,
/// as long as few like it have been. The rest are counted, and the counts are reported at exit, or with the
/// first repeat that comes after a minute. The journal gets them all.
journal::Entry publish_or_count(Event event);

}  // namespace unstick::report
