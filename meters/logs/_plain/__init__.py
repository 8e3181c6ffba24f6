"""Reads lines that somebody printed, by one general rule or by the user's patterns.

The stages of the rule, in order:

    segments, numerals, shapes      lines -> each shape's numbers, in arrays
    prefixes, template              a shape -> what each of its numbers is (counters, fields, names, writers)
    series                          the shapes that repeat -> named columns
    phases, positions, bars, kinds  whose each row is, where in the run, and of which record type
    tables, totals                  one table for each record type

`guess` runs them, and `reader` follows a file that grows.
"""
