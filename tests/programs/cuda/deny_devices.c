// As a device cgroup does, refuses NVIDIA's device files though they exist.
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

int access(const char *path, int mode) {
    int status = ((int (*)(const char *, int))dlsym(RTLD_NEXT, "access"))(path, mode);
    if (status != 0 || mode == 0 || !strstr(path, "/dev/nvidia"))
        return status;
    errno = EPERM;
    return -1;
}
