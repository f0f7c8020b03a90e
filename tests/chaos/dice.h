/* Numbers that follow from a seed. */
#include <stdint.h>

/* The same two arguments always give the same number, so two processes can agree without talking. */
static inline uint64_t mix(uint64_t seed, uint64_t salt)
{
	uint64_t bits = seed + (salt + 1) * 0x9e3779b97f4a7c15;
	for (int i = 0; i < 3; i++)
		bits = (bits ^ bits >> 29) * 0xd1342543de82ef95;
	return bits ^ bits >> 32;
}
