// SPDX-License-Identifier: GPL-2.0
/* Embeds LuaJIT, and calls work() of work.lua. */

#include <luajit-2.1/lauxlib.h>
#include <luajit-2.1/lualib.h>

#include "driver.h"

static struct lua_State *lua;

void work(void)
{
	lua_getglobal(lua, "work");
	require(!lua_pcall(lua, 0, 0, 0), "lua_pcall");
}

void set_up(void)
{
	lua = luaL_newstate();
	require(lua != NULL, "luaL_newstate");
	luaL_openlibs(lua);
	require(!luaL_dofile(lua, "work.lua"), "work.lua");
	/* Until the compiler has made or given up all of its traces. */
	for (int i = 0; i < 1000; i++)
		work();
}
