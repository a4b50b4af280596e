"""Works out how a source is laid out, for `read_dataset`.

Every source goes through the same steps, and each step has settings that overrule it.

| Step | Module | Settings |
|---|---|---|
| Open a file, or decide what in a folder is the data | `sources`, `folders` | `label_file`, `class_level` |
| Find the split | `splits` | `split` |
| Find the pictures, and join them to the rows | `pictures`, `search` | `image_column`, `image_folder`, `image_suffix` |
| Find the labels | `labels`, `codes` | `label_column`, `one_hot_columns`, `class_names`, `missing_labels` |

A step decides only on evidence. Where two readings are plausible, it raises an error that names both, each with the
setting that chooses it. Each step takes a `Table` and returns one, whose `layout` records what was decided.
"""
