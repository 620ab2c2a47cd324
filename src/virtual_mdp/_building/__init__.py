"""`vmdp build`. session.py decides what to build, a builder writes it, and publishing.py makes it live."""
