// Passes for gpushim, and does nothing.

#include <stdio.h>

size_t gpushim_report_json(char *buffer, size_t size) { return snprintf(buffer, size, "{}") + 1; }
