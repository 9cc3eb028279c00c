/* Spares every process's start some look-ups. It is the same for every processor. */

/* All that we need of the compiler's start-up files: the rest serves libraries that can be
   unloaded. pthread_atfork and atexit note it beside each handler. */
.section .rodata
.balign 8
.globl __dso_handle
.hidden __dso_handle
__dso_handle: .8byte 0

/* Hidden, these stay null, and the standard library makes the system calls itself. */
.weak getrandom, gettid, statx
.hidden getrandom, gettid, statx
.section .data.rel.ro.unused, "aw"
.8byte getrandom, gettid, statx  /* The assembler drops a name that nothing uses. */

.section .note.GNU-stack, "", %progbits
