# @package _global_
task:
  _target_: permlab.data.FileTask
  path: ???  # a file, or a list of them
  test_path: null
  label: null  # a column's name, or its index from 0, negative from the end
  input: null  # one column or a list; by default all the others
  static: null  # columns with one value for each row, such as an age, which blind and aware models both see
  pair: null  # [good, bad]: each row gives two examples
  group: null  # rows that share this column's value stay in one split; false: look for no such column
  per_step: 1  # adjacent columns that form one element
  tokens: auto  # or words, chars, numbers, categories
  numbers: null  # static columns, inputs of a long table, or times, that hold numbers, whatever they look like
  categories: null  # those that hold names or ids
  split: [0.7, 0.15, 0.15]  # training, validation, test; or the name of a column that holds those words
  regression: auto
  label_pattern: null  # a regular expression, whose first group in the label's cell or a FASTA name is the label
  exact_labels: false  # true: NA and #N/A are classes, and labels that differ in Unicode form stay apart
  positive: null  # the class that binary metrics score; by default 1 or true, or else the rarer class
  header: auto
  encoding: auto
  delimiter: auto
  decimal: auto  # or point, comma
  sheet: null
  sequence: null  # for a long table, with a line for each event: the column, or the [list], that says whose it is
  time: null  # the column, or the [list], that orders a sequence's events; false: the file's order does
  time_format: null  # a strptime pattern for that column, such as '%d.%m.%Y %H:%M'
  next: false  # each prefix is an example, labelled with what follows it
  recent: null  # keep only so many of an example's last elements; by default all, or 32 of a prefix
  window: null  # cut a long series, with a line for each step, into windows of so many steps
  horizon: 1  # a window's label is that of so many steps after its last
  holdout: null  # random, latest or last_event; by default latest for windows, last_event for many items, else random
  ties: auto  # or random, file: the order of events with equal times
  dates: auto  # or day_first, month_first, year_first
  missing: refuse  # or drop, fill
  channels: auto  # first for rows laid out as (channels, length), or last
  _lr_: 0.004
  _limits_:
    per_step: {whole: [1, 4096]}
    tokens: {one_of: [auto, words, chars, numbers, categories]}
    regression: {one_of: [auto, true, false]}
    header: {one_of: [auto, true, false]}
    decimal: {one_of: [auto, point, comma]}
    next: {one_of: [true, false]}
    exact_labels: {one_of: [true, false]}
    recent: {whole: [2, 8192], one_of: [null]}
    window: {whole: [2, 8192], one_of: [null]}
    horizon: {whole: [0, 1000000]}
    holdout: {one_of: [null, random, latest, last_event]}
    ties: {one_of: [auto, random, file]}
    dates: {one_of: [auto, day_first, month_first, year_first]}
    missing: {one_of: [refuse, drop, fill]}
    channels: {one_of: [auto, first, last]}
    path: {file: true}
    test_path: {file: true, one_of: [null]}
trainer:
  max_steps: 50000
  patience: 15
  gradient_clip_val: 1.0
optimizer:
  warmup: 0.001
