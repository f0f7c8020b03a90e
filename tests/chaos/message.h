/* Messages whose length and bytes follow from a key. Buffers are aligned for words, and have GUARD bytes to spare. */
#include "dice.h"
#include <string.h>

enum { GUARD = 64, GUARD_BYTE = 0xa5 };

struct message {
	uint64_t key;
	size_t length;
};

/* Each power of two is as likely as any other. */
static inline struct message make_message(uint64_t key, size_t least, size_t most)
{
	size_t spread = (most - least) >> mix(key, 0) % (64 - __builtin_clzll(most));
	return (struct message){ key, least + spread - mix(key, 1) % (spread / 2 + 1) };
}

static inline uint64_t word_at(struct message message, size_t index)
{
	uint64_t word = (message.key + index) * 0x9e3779b97f4a7c15;
	return word ^ word >> 31;
}

static inline void fill(void *buffer, struct message message)
{
	for (size_t i = 0; i * 8 < message.length; i++)
		((uint64_t *)buffer)[i] = word_at(message, i);
}

static inline void guard(void *buffer, struct message message)
{
	memset((char *)buffer + message.length, GUARD_BYTE, GUARD);
}

/* The offset of the first wrong byte, in the message or its guard, or -1. */
static inline long first_wrong(const void *buffer, struct message message)
{
	size_t words = 0;
	while (words < message.length / 8 && ((const uint64_t *)buffer)[words] == word_at(message, words))
		words++;
	for (size_t at = words * 8; at < message.length + GUARD; at++) {
		uint64_t word = word_at(message, at / 8);
		if (((const uint8_t *)buffer)[at] != (at < message.length ? ((uint8_t *)&word)[at % 8] : GUARD_BYTE))
			return at;
	}
	return -1;
}
