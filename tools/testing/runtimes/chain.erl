% SPDX-License-Identifier: GPL-2.0
% A known chain, on an Erlang process's own stack.
-module(chain).
-export([main/0]).

mix(0, X) -> X;
mix(Count, X) -> mix(Count - 1, (X * 29 + Count) band 16#ffffff).

middle(X) -> mix(5000, X) + length(lists:sort([X rem I || I <- lists:seq(1, 40)])).

top(X) -> middle(X) + middle(X + 1).

again() ->
    put(last, top(get(last))),
    again().

main() ->
    put(last, 1),
    io:format("ready~n"),
    again().
