_target_: ends.RisingEnds
length: 10
