<?php
// SPDX-License-Identifier: GPL-2.0
// Time in traces and in what they call, until SIGUSR1.

function orbit(int $count): float {
    [$x, $sum] = [0.3, 0.0];
    for ($i = 1; $i <= $count; $i++) {
        $x = 3.9 * $x * (1 - $x);
        $sum += $i % 16 == 0 ? sin($x) : $x;
    }
    return $sum;
}

function tally(int $count): array {
    $seen = [];
    for ($i = 0; $i < $count; $i++) {
        $word = "w" . ($i * $i % 61);
        $seen[$word] = ($seen[$word] ?? 0) + 1;
    }
    return array_keys($seen);
}

function work(): float {
    $words = tally(200);
    usort($words, fn($a, $b) => strcmp($b, $a));
    return orbit(3000) + strlen(implode(" ", $words));
}

if (!opcache_get_status()["jit"]["on"])
    exit("no JIT\n");
$done = false;
pcntl_async_signals(true);
pcntl_signal(SIGUSR1, function () use (&$done) { $done = true; });
// Each piece is called from C, so that it has frames of its own on the machine's stack.
for ($round = 0; !$done; $round++) {
    array_map("work", [0]);
    if ($round == 1000)
        echo "ready\n";
}
