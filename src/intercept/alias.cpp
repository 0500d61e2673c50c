// A library with one of the driver's names and nothing in it: see src/CMakeLists.txt.
