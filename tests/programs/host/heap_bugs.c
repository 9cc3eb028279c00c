// Makes a GPU call, and then the mistake that its argument names.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "programs/loader/toy.h"

int main(int count, char **arguments) {
    const char *mistake = arguments[count - 1];
    printf("%d\n", number_from(cudaRuntimeGetVersion));
    fflush(stdout);
    char *volatile block = malloc(8);
    if (!strcmp(mistake, "overflow"))
        block[8] = 0;
    if (strcmp(mistake, "leak"))
        free(block);
    if (!strcmp(mistake, "use after free"))
        block[0] = 0;
    block = NULL;
}
