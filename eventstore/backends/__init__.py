"""Where a log's rows are kept. `base` has the interface; `folder` and `memory` implement it."""
