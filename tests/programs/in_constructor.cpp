// A plugin whose constructor calls back into the program, which then runs under the loader's lock.
extern "C" void run_in_constructor();

[[gnu::constructor]] static void at_load() { run_in_constructor(); }
