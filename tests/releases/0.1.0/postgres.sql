SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA eventstore;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE eventstore.logs (
    number integer NOT NULL,
    name text NOT NULL,
    log_id uuid NOT NULL,
    format integer NOT NULL,
    role text NOT NULL,
    head bigint DEFAULT 0 NOT NULL,
    last_erasure bigint DEFAULT 0 NOT NULL,
    purged_erasure bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='10');
ALTER TABLE eventstore.logs ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME eventstore.logs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE eventstore.records_1 (
    seq bigint NOT NULL,
    record bytea NOT NULL
);
ALTER TABLE ONLY eventstore.records_1 ALTER COLUMN record SET STATISTICS 0;
CREATE TABLE eventstore.version (
    version integer NOT NULL
);
INSERT INTO eventstore.logs OVERRIDING SYSTEM VALUE VALUES (1, 'frozen', '21f59ec3-6fd8-4cf0-9dfe-d6bfc5605d7e', 1, 'primary', 5, 4, 4);
INSERT INTO eventstore.records_1 VALUES (1, '\x00d9c2db5fab0605fd69f15719ce712ebcb96e779136f051e8006015fcc49fc137450000000000000000000000000000000000000000000000000000000000000000000000000000000100064bf535af100001429fcb8c85211c0785e816e88f8ce6bcb79caa6d656d6f72792e707574a764656661756c74a4686f6d6581a576616c7565a5506172697301c0c0c090a6686f6d652d31c000');
INSERT INTO eventstore.records_1 VALUES (2, '\x000c174654cacb5f8940471f418bdd6689e5e2aff4231cc5c9545e52b002c57c1b45d9c2db5fab0605fd69f15719ce712ebcb96e779136f051e8006015fcc49fc137000000000000000200064bf535af10000158a6b4c59a5227f72e7047a58999b3c615f062be7d6836bdac40296d7f7ae1d5610000000000000004');
INSERT INTO eventstore.records_1 VALUES (3, '\x004fd1e2b72f00f8e4bf41d51a86202918e8bc79796484e4ca63e78d4962efe932450c174654cacb5f8940471f418bdd6689e5e2aff4231cc5c9545e52b002c57c1b000000000000000300064bf535af10000042237a7f677b8385f0363367e40f227ad79cb26576656e7473746f72652e72657175657374a92e7265717565737473c081a6616374696f6ea5657261736501c0c0c090c0c000');
INSERT INTO eventstore.records_1 VALUES (4, '\x00b172bd556faefeb51f3c0c2e3eda527220c46d53944b6d8afdc9efdd724542dd454fd1e2b72f00f8e4bf41d51a86202918e8bc79796484e4ca63e78d4962efe932000000000000000400064bf535af100003420597a97d8a11067893255048f5f5585e9cb26576656e7473746f72652e65726173757265a42e6c6f67c081a66572617365649192020201c0c0c090c0c000');
INSERT INTO eventstore.records_1 VALUES (5, '\x00aef30767934c7d40e4faf7c062a54167fa52237c06a3a78e6bc31ae2afffa13445b172bd556faefeb51f3c0c2e3eda527220c46d53944b6d8afdc9efdd724542dd000000000000000500064bf535af100001427397e1b0dc02328a60f15a2a7896ace79caa6d656d6f72792e707574a764656661756c74a4686f6d6581a576616c7565a44f736c6f01c0c0c090c0c000');
INSERT INTO eventstore.version VALUES (1);
SELECT pg_catalog.setval('eventstore.logs_number_seq', 1, true);
ALTER TABLE ONLY eventstore.logs
    ADD CONSTRAINT logs_name_key UNIQUE (name);
ALTER TABLE ONLY eventstore.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY eventstore.records_1
    ADD CONSTRAINT records_1_seq PRIMARY KEY (seq);
