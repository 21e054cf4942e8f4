-- SPDX-License-Identifier: GPL-2.0
-- Time in traces, in what they call, in the interpreter and in the collector.

local function orbit(count)
  local x, sum = 0.3, 0
  for i = 1, count do
    x = 3.9 * x * (1 - x)
    sum = sum + (x > 0.5 and x or -x)
    if i % 16 == 0 then sum = sum + math.sin(x) end
  end
  return sum
end

local function tally(count)
  local seen, words = {}, {}
  for i = 1, count do
    local word = "w" .. (i * i % 61)
    if not seen[word] then words[#words + 1] = word end
    seen[word] = (seen[word] or 0) + 1
  end
  return words
end

function work()
  local words = tally(200)
  -- The compiler leaves a comparison that C calls to the interpreter.
  table.sort(words, function(a, b) return a > b end)
  return orbit(3000) + #table.concat(words, " ")
end
