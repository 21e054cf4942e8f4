-- SPDX-License-Identifier: GPL-2.0
-- Haskell functions that allocate, so that the collector runs too.
module Main (main) where

import Data.List (sort)
import System.IO

{-# NOINLINE mix #-}
mix :: Int -> Int -> Int
mix 0 x = x
mix count x = mix (count - 1) $! x * 29 + count

{-# NOINLINE piece #-}
piece :: Int -> Int
piece x = mix 5000 x + sum (sort [x `mod` i | i <- [1 .. 40]])

main :: IO ()
main = putStrLn "ready" >> hFlush stdout >> again 1
  where again x = if x == 0 then print x else again $! piece x
