// dlsym and dlmopen. glibc takes the scope and the search path from their return address, so a call
// that is not gpumem's must reach it by a jump. C++ cannot promise one.
//
// Each calls gpumem_route_NAME, in lookup.cpp, with its first two arguments and its caller.
    .macro routed name
    .globl \name
    .type \name, %function
    .hidden gpumem_route_\name
\name:
    .cfi_startproc
#if defined(__x86_64__)
    endbr64
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    mov %rdx, 16(%rsp)
    mov 24(%rsp), %rdx
    call gpumem_route_\name
    mov %rdx, %r11
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    mov 16(%rsp), %rdx
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    test %r11, %r11
    jz 1f
    jmp *%r11
1:  ret
#elif defined(__aarch64__)
    hint #34  // bti c
    stp x29, x30, [sp, #-48]!
    .cfi_adjust_cfa_offset 48
    .cfi_rel_offset x29, 0
    .cfi_rel_offset x30, 8
    mov x29, sp
    stp x0, x1, [sp, #16]
    str x2, [sp, #32]
    mov x2, x30
    bl gpumem_route_\name
    mov x16, x1
    cbz x16, 1f
    ldp x0, x1, [sp, #16]
    ldr x2, [sp, #32]
1:  ldp x29, x30, [sp], #48
    .cfi_adjust_cfa_offset -48
    .cfi_restore x29
    .cfi_restore x30
    cbz x16, 2f
    br x16
2:  ret
#else
#error "gpumem runs on x86-64 and aarch64"
#endif
    .cfi_endproc
    .size \name, . - \name
    .endm

    .text
    routed dlsym
    routed dlmopen
    .section .note.GNU-stack, "", %progbits
