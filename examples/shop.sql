-- A made-up shop, for docs/guides/choose-by-running.md.
CREATE TABLE customers (id, name, city);
INSERT INTO customers VALUES (1, 'Ada', 'Oslo'), (2, 'Ben', 'Lisbon'), (3, 'Cleo', 'Oslo'), (4, 'Dev', 'Porto');

CREATE TABLE orders (id, customer_id, product, quantity, unit_price);
INSERT INTO orders VALUES
  (1, 1, 'lamp', 2, 30),
  (2, 2, 'desk', 1, 200),
  (3, 1, 'mug', 6, 5),
  (4, 3, 'lamp', 1, 30),
  (5, 2, 'mug', 2, 5);
