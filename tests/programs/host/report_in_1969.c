// Asks for the report at a time that it cannot express, which makes the library's own code panic.

#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    (void)clock;
    *now = (struct timespec){.tv_sec = -1};
    return 0;
}

int main(void) {
    size_t (*report)(char *, size_t) = dlsym(RTLD_DEFAULT, "gpushim_report_json");
    char json[4096];
    report(json, sizeof json);
    puts(json);
}
