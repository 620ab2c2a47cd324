"""Telling whether data is still the same, so that no stored statistic or feature goes stale unnoticed.

As in git's index, a stamp is only a short cut, and a checksum has the last word. There are seven terms:

stamp           A file's size, mtime (or ETag) and inode. An unchanged stamp spares reading the file. A
                *stamp hash* is one number for some stamps and where they were found.            stamps.py
checksum        A hash of content. Chunks have one for each *slab*: the whole chunk or, where the codec
                decodes parts, a stretch of at least 64 KiB, such as one feature. A *Plan checksum* is of
                what a Plan reads and computes, whatever the bytes.   checksums.py, chunks/plan_checksums.py
metadata check  Every read runs one for each dataset or source file that it used. If the stamp of its
                metadata has changed, a *metadata checksum* decides. Appending passes.           metadata/
ledger          A build's table of the stamp hash and checksums of every chunk that it was made from. A
                build fills a *working ledger* and writes it. Later, a *ledger check* compares each chunk
                that is read with it.                  ledger.py, chunks/{working_ledger,ledger_checks}.py
chunk index     The list of the chunks and slabs that some features are read from. Ledgers are made over
                it, and `vmdp verify` searches it for damage.              chunks/{chunk_index,damage}.py
field id        A hash of one field's checksums, their decoding, and the code that computes it. Moments and
                stored features are kept under field ids, so nothing is ever invalidated: changed bytes
                have other ids.                                                        chunks/field_ids.py
fingerprint     A datastore's public name, which configs and checkpoints record. It does not prove that
                the bytes are the same.                                                    fingerprints.py

The parts lie in different layers: storage imports stamps and checksums, the Plan imports ledger.py and
metadata/, and chunks/ imports the Plan. So this file must import nothing.

Builds and exports store all these hashes, so their definitions must not change. Some stored keys have other
names, which are given where they are read and written.
"""
