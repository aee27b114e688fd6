"""Every method's accuracy. `eigenstream reproduce` has these tables and more."""

from threadpoolctl import threadpool_limits

from benchmarks.publish import publish, table
from eigenstream.papers.comparison import compare
from eigenstream.papers.pages.comparison import tables

if __name__ == "__main__":
    with threadpool_limits(1):
        blocks = tables(compare())
    texts = {name: f"{b.caption}\n\n{table(b.header, b.rows)}" for name, b in blocks.items()}
    publish("performance.md", "spectra", texts["spectra"])
    publish("performance.md", "real", texts["real"])
    publish("performance.md", "drift", texts["drift"])
    publish("performance.md", "gaps", texts["gaps"])
