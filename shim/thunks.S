// The thunks of thunks.h. Each puts an address within itself in a scratch register and joins the
// common part, which saves every argument register around a call to gpumem_route_thunk.
#include "shim/prologue.h"
#include "shim/thunks.h"

    .text
    .hidden gpumem_route_thunk
    .hidden gpumem_thunks
    .globl gpumem_thunks
    .type gpumem_thunks, %function
    .balign GPUMEM_THUNK_BYTES
gpumem_thunks:
    .cfi_startproc
#if defined(__x86_64__)
    .rept GPUMEM_THUNK_COUNT
    GPUMEM_MOVABLE_PROLOGUE
    lea 0(%rip), %r11
    jmp .Lcommon
    .balign GPUMEM_THUNK_BYTES
    .endr
.Lcommon:
    sub $184, %rsp
    .cfi_adjust_cfa_offset 184
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups %xmm\n, 16 * \n(%rsp)
    .endr
    mov %rdi, 128(%rsp)
    mov %rsi, 136(%rsp)
    mov %rdx, 144(%rsp)
    mov %rcx, 152(%rsp)
    mov %r8, 160(%rsp)
    mov %r9, 168(%rsp)
    mov %r11, %rdi
    mov 184(%rsp), %rsi
    call gpumem_route_thunk
    mov %rax, %r11
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups 16 * \n(%rsp), %xmm\n
    .endr
    mov 128(%rsp), %rdi
    mov 136(%rsp), %rsi
    mov 144(%rsp), %rdx
    mov 152(%rsp), %rcx
    mov 160(%rsp), %r8
    mov 168(%rsp), %r9
    add $184, %rsp
    .cfi_adjust_cfa_offset -184
    mov $8, %eax  // For a variadic function: at most this many vector registers hold arguments.
    jmp *%r11
#else
    .rept GPUMEM_THUNK_COUNT
    GPUMEM_MOVABLE_PROLOGUE
    adr x17, .
    b .Lcommon
    .balign GPUMEM_THUNK_BYTES
    .endr
.Lcommon:
    stp x29, x30, [sp, #-224]!
    .cfi_adjust_cfa_offset 224
    .cfi_rel_offset x29, 0
    .cfi_rel_offset x30, 8
    mov x29, sp
    stp x0, x1, [sp, #16]
    stp x2, x3, [sp, #32]
    stp x4, x5, [sp, #48]
    stp x6, x7, [sp, #64]
    str x8, [sp, #80]
    stp q0, q1, [sp, #96]
    stp q2, q3, [sp, #128]
    stp q4, q5, [sp, #160]
    stp q6, q7, [sp, #192]
    mov x0, x17
    mov x1, x30
    bl gpumem_route_thunk
    mov x16, x0
    ldp x0, x1, [sp, #16]
    ldp x2, x3, [sp, #32]
    ldp x4, x5, [sp, #48]
    ldp x6, x7, [sp, #64]
    ldr x8, [sp, #80]
    ldp q0, q1, [sp, #96]
    ldp q2, q3, [sp, #128]
    ldp q4, q5, [sp, #160]
    ldp q6, q7, [sp, #192]
    ldp x29, x30, [sp], #224
    .cfi_adjust_cfa_offset -224
    .cfi_restore x29
    .cfi_restore x30
    br x16
#endif
    .cfi_endproc
    .size gpumem_thunks, . - gpumem_thunks
    .section .note.GNU-stack, "", %progbits
