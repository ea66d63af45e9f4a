"""The compiled loops. A curve reaches them as data, so a new one needs no compiling."""
