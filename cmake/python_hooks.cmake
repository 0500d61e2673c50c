# The modules of python/hooks as text, so that the library has them however it was installed. Each may import
# those before it.
function(read_hook name)
  set(file ${PROJECT_SOURCE_DIR}/python/hooks/${name}.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} source)
  set(source "${source}" PARENT_SCOPE)
  string(REGEX MATCHALL "unstick_python_[a-z_]+" called "${source}")
  set(functions ${functions} ${called} PARENT_SCOPE)
endfunction()

# Only a job of several ranks that meets an error needs these, so they stay text in _unstick_sources until then.
read_hook(_unstick_sources)
set(deferred "${source}")
foreach(name _unstick_code _unstick_known _unstick_program _unstick_reach _unstick_catchers _unstick_flags
    _unstick_skipped)
  read_hook(${name})
  if(source MATCHES "'''")
    message(FATAL_ERROR "${name}.py is embedded between three single quotes, so it can't contain them")
  endif()
  string(APPEND deferred "SOURCES['${name}'] = r'''${source}'''\n")
endforeach()
set(modules "")
foreach(name _unstick_loading _unstick_tensors _unstick_progress _unstick_foreign _unstick_updates _unstick_ranks
    _unstick_managers _unstick_outline _unstick_try_blocks _unstick_moved_on _unstick_stale _unstick_in_place
    _unstick_repair _unstick_training _unstick_hooks)
  read_hook(${name})
  string(APPEND modules "  {\"${name}\", R\"python(${source})python\"},\n")
endforeach()
list(REMOVE_DUPLICATES functions)
string(APPEND deferred "FUNCTIONS += '${functions}'.split(';')\n")
string(PREPEND modules "  {\"_unstick_sources\", R\"python(${deferred})python\"},\n")
file(CONFIGURE OUTPUT python_hooks.hpp @ONLY CONTENT [[
#pragma once
#include "driver/python_calls.hpp"
// NOLINTBEGIN
inline constexpr unstick::driver::python_calls::Module python_hooks[] = {
@modules@};
// NOLINTEND
]])
