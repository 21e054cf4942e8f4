// SPDX-License-Identifier: GPL-2.0
// Counts and sorts words: templates, virtual calls, and time in libstdc++ and the allocator.

#include <algorithm>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

extern "C" {
#include "driver.h"
}

namespace {

struct Stage {
	virtual ~Stage() = default;
	virtual void take(const std::string &word) = 0;
};

struct Counter : Stage {
	std::map<std::string, int> counts;

	void take(const std::string &word) override
	{
		counts[word]++;
	}
};

std::string text;

__attribute__((noipa)) void split(Stage &stage)
{
	std::istringstream words(text);

	for (std::string word; words >> word;)
		stage.take(word);
}

}

void set_up()
{
	for (int i = 0; i < 200; i++)
		text += "a-rather-long-word-" + std::to_string(i * i % 61) + " ";
}

void work()
{
	auto counter = std::make_unique<Counter>();

	split(*counter);
	std::vector<std::pair<std::string, int>> ranks(counter->counts.begin(), counter->counts.end());
	std::stable_sort(ranks.begin(), ranks.end(), [](auto &a, auto &b) { return a.second > b.second; });
	require(!ranks.empty(), "counting");
}
