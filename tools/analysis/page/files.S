// The page and the chart library, which the build puts in its folder, as bytes in the program.
.macro embed name, file
  .globl \name, \name\()_end
  .hidden \name, \name\()_end
\name:
  .incbin "\file"
\name\()_end:
.endm

  .section .rodata.gpumem_page, "a"
  embed gpumem_page, page.html
  embed gpumem_charts, charts.js.gz

  .section .note.GNU-stack, "", %progbits
