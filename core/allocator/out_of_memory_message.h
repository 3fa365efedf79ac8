// Tells the user who holds the memory that an allocation could not have.
#pragma once

#include "core/registry/context.h"

namespace gpumem {

// Only the first time: a program that recovers may run out again and again.
void explain_out_of_memory(Context& context, const Request& request, Observer* observer);

}  // namespace gpumem
