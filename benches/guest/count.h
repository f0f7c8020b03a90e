/* Counts the instructions of single calls, under `valgrind --tool=callgrind --collect-atstart=no`. */
#include <valgrind/callgrind.h>

enum { SAMPLES = 15 };

/* Runs the call with this thread's counting on. If its result is the wanted one, dumps the count under the label. */
#define COUNTED(label, call, wanted) \
	({ \
		CALLGRIND_ZERO_STATS; \
		CALLGRIND_TOGGLE_COLLECT; \
		volatile long result_ = (call); \
		CALLGRIND_TOGGLE_COLLECT; \
		if (result_ == (wanted)) \
			CALLGRIND_DUMP_STATS_AT(label); \
		result_ == (wanted); \
	})
