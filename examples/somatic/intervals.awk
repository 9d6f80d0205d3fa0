# Cut each sequence of a .fai file into regions of at most `size` bases.
{
  for (start = 1; start <= $2; start += size) {
    end = start + size - 1
    printf "%s:%d-%d\n", $1, start, (end < $2 ? end : $2)
  }
}
