# @package _global_
# Your own data file. docs/files.md explains how null and auto are inferred.
task:
  _target_: permlab.data.FileTask
  path: ???  # a file, or a list of files
  test_path: null  # a separate file of test rows
  label: null  # the column to predict: its name, or its index from 0 (negative counts from the end)
  input: null  # a column or a list of columns; null means all the others
  static: null  # columns with one value for the whole row, such as an age; blind models get them too
  pair: null  # [good, bad]: two columns of minimal pairs, so that each line gives two rows
  group: null  # rows with the same value in this column stay in one split; false stops the search for such a column
  per_step: 1  # the number of adjacent columns that form one element
  tokens: auto  # what the elements are: auto, words, chars, numbers or categories
  numbers: null  # static, event or time columns to read as numbers, whatever they look like
  categories: null  # static or event columns to read as names or ids, even if they hold numbers
  split: [0.7, 0.15, 0.15]  # the shares of training, validation and test; or a column that names each row's split
  regression: auto  # true if the label is a numeric value, false if it is a class
  label_pattern: null  # a regular expression whose first group picks the label out of its cell or a FASTA name
  exact_labels: false  # true reads NA and #N/A as classes, and does not normalise the labels' Unicode
  positive: null  # the class that binary metrics score; null means 1 or true, or else the rarer class
  header: auto  # whether the file has a line of column names
  encoding: auto  # or a name such as utf-8 or cp1252
  delimiter: auto
  decimal: auto  # the decimal mark: auto, point or comma
  sheet: null  # the sheet of an xlsx file
  sequence: null  # for a file with a line for each event: the column, or list of columns, that says whose it is
  time: null  # the column, or list of columns, that puts events in order; false keeps the order of the file
  time_format: null  # a strptime pattern for that column, such as '%d.%m.%Y %H:%M'
  next: false  # true makes each prefix of a sequence a row, whose label is the event that follows
  recent: null  # keep only this many of each row's last elements; null keeps all, or 32 of a prefix
  window: null  # cut a long series, with a line for each step, into windows of this many steps
  horizon: 1  # a window's label is taken this many steps after its last step
  holdout: null  # random, latest or last_event; null means latest for windows, last_event for ranking, else random
  ties: auto  # the order of events with equal times: auto, random or file
  dates: auto  # how to read 01/02/03: auto, day_first, month_first or year_first
  missing: refuse  # what to do with missing values: refuse, drop or fill
  channels: auto  # for rows with two axes: first for (channels, length), last for (length, channels)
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
