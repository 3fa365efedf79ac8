// The first instructions of every driver function that gpumem hands out. Also read by the
// assembler.
//
// UCX watches allocations by overwriting the start of each allocation function with a jump. It
// first moves those instructions elsewhere, and knows how to move only a few kinds. These are of a
// kind that it knows, cover its longest jump, and change only a register that holds no argument.
#pragma once

// clang-format off
#if defined(__x86_64__)
#define GPUMEM_MOVABLE_PROLOGUE .rept 3; movl $0, %eax; .endr
#define GPUMEM_JUMP jmp
#elif defined(__aarch64__)
#define GPUMEM_MOVABLE_PROLOGUE .rept 4; mov x9, x9; .endr
#define GPUMEM_JUMP b
#else
#error "gpumem runs on x86-64 and aarch64"
#endif

#define GPUMEM_AS_TEXT(...) #__VA_ARGS__
#define GPUMEM_EXPANDED_TEXT(...) GPUMEM_AS_TEXT(__VA_ARGS__)

// Exports `symbol` as the prologue and a jump to `body`. Both are quoted assembler names.
#define GPUMEM_EXPORT(symbol, body)                                                       \
  asm(".pushsection .text.gpumem_exports, \"ax\", %progbits\n"                            \
      ".balign 32\n.globl " symbol "\n.type " symbol ", %function\n" symbol ":\n"         \
      ".cfi_startproc\n"                                                                  \
      GPUMEM_EXPANDED_TEXT(GPUMEM_MOVABLE_PROLOGUE; GPUMEM_JUMP) " " body "\n"            \
      ".cfi_endproc\n.size " symbol ", . - " symbol "\n.popsection")
// clang-format on
