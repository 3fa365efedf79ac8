// What gpumem does once the program can reach the driver in a way that it cannot follow.
#pragma once

#include <string_view>

namespace gpumem {

// From now on a capture may be open, and work may be queued, without gpumem's knowledge. So it
// hands back what it can, leaves every allocation to the driver, and makes no call on a whole
// context. Live blocks stay valid. Only the first call does anything, and prints `why` in a
// warning.
void stop_pooling(std::string_view why);

}  // namespace gpumem
