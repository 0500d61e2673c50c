# The parts that know nothing of CUDA.
add_library(unstick_common STATIC
  options/settings.cpp
  ptx/address_flow.cpp ptx/cubin.cpp ptx/image.cpp ptx/module_facts.cpp ptx/program.cpp ptx/tokenizer.cpp
  ptx/variable.cpp
  report/json.cpp report/publish.cpp report/text.cpp)
target_include_directories(unstick_common PUBLIC . PRIVATE ${compression_INCLUDE_DIRS})
target_link_libraries(unstick_common PUBLIC fmt::fmt-header-only PRIVATE nlohmann_json::nlohmann_json
  -l:libzstd.a -l:liblz4.a)
target_link_directories(unstick_common PUBLIC ${compression_LIBRARY_DIRS})
set_target_properties(unstick_common PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
