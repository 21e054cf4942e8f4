// SPDX-License-Identifier: GPL-2.0

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;

/** As in a web server: a chain of filters, some 70 frames deep, around ordinary work of the class library. */
public class Filters {
    interface Filter {
        int handle(Request request, int next);
    }

    record Request(String query, Filter[] filters) {
        int pass(int next) {
            return next == filters.length ? serve(query) : filters[next].handle(this, next + 1);
        }
    }

    static final Pattern AMPERSAND = Pattern.compile("&");

    static int serve(String query) {
        Map<String, Integer> sums = new TreeMap<>();
        for (String pair : AMPERSAND.split(query)) {
            int at = pair.indexOf('=');
            sums.merge(pair.substring(0, at), Integer.parseInt(pair.substring(at + 1)), Integer::sum);
        }
        List<String> lines = new ArrayList<>();
        sums.forEach((key, sum) -> lines.add(key.toUpperCase() + ": " + sum));
        return String.join(", ", lines).hashCode();
    }

    /** So many kinds that no call of one is inlined. */
    static Filter filter(int number) {
        return switch (number % 5) {
            case 0 -> (request, next) -> request.pass(next) + 1;
            case 1 -> (request, next) -> request.pass(next) ^ request.query.length();
            case 2 -> (request, next) -> request.query.isEmpty() ? 0 : request.pass(next) * 3;
            case 3 -> (request, next) -> Integer.rotateLeft(request.pass(next), number);
            default -> (request, next) -> request.pass(next) - request.query.charAt(0);
        };
    }

    static int batch(Filter[] filters, int seed) {
        for (int i = 0; i < 200; i++) {
            StringBuilder query = new StringBuilder("id=").append(i);
            for (int key = 0; key < 8; key++)
                query.append("&key").append((seed >>> key) & 7).append('=').append(key * i);
            seed += new Request(query.toString(), filters).pass(0);
        }
        return seed;
    }

    /** With an argument, it prints a line after each batch. */
    public static void main(String[] arguments) {
        Filter[] filters = new Filter[64];
        for (int i = 0; i < filters.length; i++)
            filters[i] = filter(i);
        int seed = 1;
        for (long round = 0; ; round++) {
            seed = batch(filters, seed);
            if (round == 150)
                System.out.println("ready");
            else if (round > 150 && arguments.length > 0)
                System.out.println();
        }
    }
}
