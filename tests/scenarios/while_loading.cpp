// A library whose constructor runs a test's code, with the loader's lock held.

extern "C" void scenario_while_loading();

[[gnu::constructor]] static void at_load() { scenario_while_loading(); }
