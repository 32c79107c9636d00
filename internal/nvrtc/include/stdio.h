#pragma once
#include <stddef.h>

#define EOF (-1)

// Only so that declarations may mention it.
typedef struct _IO_FILE FILE;

namespace std {
using ::FILE;
using ::printf;
}
