# Reads the sweep's figures, "run library operation ranks bytes microseconds trip", of the runs before
# `until`, and prints by `show`:
#
#   doubtful  the points below `floor` in every run so far, where `peer` was not behind Candor, and
#             those that no run has compared yet
#   ratios    each point's speed-up over the fastest peer: the median, if it was repeated
#   misses    the points below `floor` in every run, and a summary; fails if there is one

{
    point = $3 " " $4 " " $5
    time[$1, $2, point] = $6
    if ($2 == "candor") {
        if ($1 == 1) points[++count] = point
        trip[$1, point] = $7
        next
    }
    # One such peer spoils the run, since it may be the fastest.
    if ($7 > 2 * trip[$1, point] || trip[$1, point] > 2 * $7) is_unlike[$1, point] = 1
    if (!(($1, point) in fastest) || $6 < time[$1, fastest[$1, point], point]) {
        fastest[$1, point] = $2
    }
}

# Fills `ratio` with the point's speed-ups in ascending order, and returns their number.
function ratios(point, ratio,    run, runs, value, at) {
    for (run = 1; run < until && (run, point) in fastest && (run, "candor", point) in time; run++) {
        if ((run, point) in is_unlike) continue
        value = time[run, fastest[run, point], point] / time[run, "candor", point]
        for (at = ++runs; at > 1 && ratio[at - 1] > value; at--) ratio[at] = ratio[at - 1]
        ratio[at] = value
    }
    return runs
}

function is_doubtful(point, best) {
    if (best >= floor || !((1, peer, point) in time)) return 0
    return (1, point) in is_unlike || time[1, peer, point] <= time[1, "candor", point]
}

END {
    for (i = 1; i <= count; i++) {
        point = points[i]
        runs = ratios(point, ratio)
        if (show == "doubtful" && (runs ? is_doubtful(point, ratio[runs]) : (1, point) in is_unlike))
            print point, 0
        # Or else every peer was hopelessly behind here.
        if (!runs) continue
        middle = ratio[int((runs + 1) / 2)]
        compared++
        logarithms += log(middle)
        if (show == "ratios") print point, middle
        if (show == "misses" && ratio[runs] < floor) {
            split(point, part)
            printf "%-10s %3d ranks %9d bytes  %.2fx of %-10s (%.2f us in the first run)\n", \
                part[1], part[2], part[3], middle, fastest[1, point], time[1, "candor", point]
            misses++
        }
    }
    if (show != "misses") exit
    printf "%d misses in %d points; %d more were not compared; geometric mean %.2fx\n", \
        misses, compared, count - compared, compared ? exp(logarithms / compared) : 0
    exit misses > 0 || !compared
}
