// SPDX-License-Identifier: GPL-2.0

import java.util.Arrays;
import java.util.HashMap;

/** A known chain, whose last method allocates and uses the class library. */
public class Chain {
    static final Object[] kept = new Object[256];

    static int fourth(int seed) {
        HashMap<String, Integer> counts = new HashMap<>();
        int[] numbers = new int[24];
        for (int i = 0; i < numbers.length; i++)
            numbers[i] = (seed + i * i * 7919) & 63;
        Arrays.sort(numbers);
        for (int i = 0; i < numbers.length; i += 2) {
            String word = new StringBuilder("w").append(numbers[i]).toString();
            counts.put(word, counts.getOrDefault(word, 0) + 1);
        }
        kept[seed & 255] = counts;
        return counts.size();
    }

    static int third(int x) {
        for (int i = 0; i < 200; i++)
            x = x * 29 + (x >>> 7);
        return fourth(x) + x;
    }

    static int second(int x) {
        for (int i = 0; i < 200; i++)
            x = x * 31 + (x >>> 9);
        return third(x) + 1;
    }

    static int first(int x) {
        for (int i = 0; i < 200; i++)
            x = x * 37 + (x >>> 11);
        return second(x) + 1;
    }

    static int batch(int x) {
        for (int i = 0; i < 200; i++)
            x = first(x + i);
        return x;
    }

    /** Loops slowly enough to stay in the interpreter, as the outer methods of most programs do. */
    public static void main(String[] arguments) {
        int x = 1;
        for (long round = 0; ; round++) {
            x = batch(x);
            if (round == 1000)
                System.out.println("ready");
        }
    }
}
