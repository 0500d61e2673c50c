# The modules of python/hooks as text, so that the library has them however it was installed. Each may import
# those before it.
set(modules "")
foreach(name _unstick_tensors _unstick_progress _unstick_updates _unstick_moved_on _unstick_in_place
    _unstick_code _unstick_native _unstick_reach
    _unstick_program _unstick_flags _unstick_skipped _unstick_ranks _unstick_repair _unstick_training _unstick_hooks)
  set(file ${PROJECT_SOURCE_DIR}/python/hooks/${name}.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} source)
  string(APPEND modules "  {\"${name}\", R\"python(${source})python\"},\n")
endforeach()
file(CONFIGURE OUTPUT python_hooks.hpp @ONLY CONTENT [[
#pragma once
#include "driver/python_calls.hpp"
// NOLINTBEGIN
inline constexpr unstick::driver::python_calls::Module python_hooks[] = {
@modules@};
// NOLINTEND
]])
