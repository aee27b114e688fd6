"""Every method's accuracy and cost, for the page that compares them."""

from threadpoolctl import threadpool_limits

from benchmarks.publish import publish, table
from eigenstream.papers.comparison import compare
from eigenstream.papers.pages.comparison import tables

if __name__ == "__main__":
    with threadpool_limits(1):
        found = compare()
    for name, block in tables(found).items():
        publish("comparison.md", name, f"{block.caption}\n\n{table(block.header, block.rows)}")
