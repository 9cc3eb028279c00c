// `env`, in a process that has a GPU runtime loaded.

#include <stdio.h>
#include <unistd.h>

int main(void) {
    for (char **entry = environ; *entry; entry++)
        puts(*entry);
}
