// A library whose constructor calls the program, while the loader holds its lock.
extern "C" void while_loading();

[[gnu::constructor]] static void call_program() { while_loading(); }
