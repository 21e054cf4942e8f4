// SPDX-License-Identifier: GPL-2.0
// Probes while an exception is in flight. With an argument, it works and throws for ever.
#include <map>
#include <stdexcept>
#include <string>

#include "probe.h"

static bool quiet;

extern "C" FRAME void leaf()
{
	if (!quiet)
		PROBE();
}

struct Guard {
	~Guard() { leaf(); }
};

extern "C" FRAME void thrower(int round)
{
	Guard cleanup;
	std::map<std::string, int> counts;

	for (int i = 0; i < 20; i++)
		counts[std::to_string(i * round)]++;
	throw std::runtime_error(counts.begin()->first);
}

extern "C" FRAME void catcher(int round)
{
	try {
		thrower(round);
	} catch (const std::exception &) {
		leaf();
	}
}

int main(int argc, char **)
{
	int round = 0;

	quiet = argc > 1;
	do {
		catcher(round++ % 1000);
	} while (quiet);
	return 0;
}
