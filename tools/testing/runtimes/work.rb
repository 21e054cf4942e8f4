# SPDX-License-Identifier: GPL-2.0
# Methods that YJIT compiles, and the C that they call, until SIGUSR1. With an argument, on a fiber.

def weigh(word) = word.each_byte.sum % 17

def orbit(count)
  sum = i = 0
  sum = (sum * 31 + (i += 1)) & 0xffff while i < count
  sum
end

def work
  words = Array.new(20) { |i| "w#{i * i % 61}" }
  words.sort_by { |word| weigh(word) }.join(" ").size + orbit(2000)
end

def run
  done = false
  trap("USR1") { done = true }
  2000.times { catch { work } }
  puts "ready"
  $stdout.flush
  # Each piece is called from C, so that it has frames of its own on the machine's stack.
  catch { work } until done
end

ARGV.empty? ? run : Fiber.new { run }.resume
