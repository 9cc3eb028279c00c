// Runs a command, and prints the most that it or a child had resident, in KiB. A command that
// Python started would begin with Python's own figure.

#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    if (count > 1 && fork() == 0)
        return execv(words[1], words + 1);
    int status;
    struct rusage usage;
    if (wait3(&status, 0, &usage) < 0)
        return 1;
    printf("%ld\n", usage.ru_maxrss);
    return status != 0;
}
