// What the modules of a random world share with their host. See harness/worlds.py.
#pragma once

#include <dlfcn.h>
#include <stdio.h>

typedef int function(int *out);

// A module has its `probe` called after every step, until it gives null in its place.
void enrol(int module, void (*probe)(void));

// Calls `reached` from the host, so a tail call in it has the host's return address.
void show_call(const char *label, function *reached);

// Counts a variable up, which shows who shares it.
void show_variable(const char *label, int *variable);
