#pragma once

#include "diagnose/candidates.hpp"

namespace unstick::diagnose {

/// Keeps the candidates that can have failed this assert: by their shapes, their code and their names. A
/// slice's block becomes the program's own, or is left out if the slice is not known.
void narrow_to(report::Assertion& assertion, Candidates& candidates);

}  // namespace unstick::diagnose
