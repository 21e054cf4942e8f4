// SPDX-License-Identifier: GPL-2.0
// Runs the loop of driver.c on a Boost.Context fiber, whose stack is full of stale return addresses.

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

namespace context = boost::context;

extern "C" int drive(int argc, char **argv);

struct Soiled : context::protected_fixedsize_stack {
	[[gnu::noinline]] context::stack_context allocate()
	{
		auto stack = context::protected_fixedsize_stack::allocate();
		auto top = static_cast<void **>(stack.sp);

		std::fill(top - 8192, top, __builtin_return_address(0));
		return stack;
	}
};

int main(int argc, char **argv)
{
	auto body = [&](context::fiber &&back) {
		drive(argc, argv);
		return std::move(back);
	};

	context::fiber(std::allocator_arg, Soiled(), body).resume();
}
