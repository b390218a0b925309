-- One JSON object that describes a table, or no row. Partitions count as part of their table.
WITH RECURSIVE
tree AS (
    SELECT to_regclass(:table)::oid AS oid
    UNION SELECT i.inhrelid FROM pg_inherits i JOIN tree ON i.inhparent = tree.oid
),
layers AS (
    SELECT attnum, 0 AS depth, atttypid AS type, atttypmod AS modifier
    FROM pg_attribute WHERE attrelid = to_regclass(:table) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, depth + 1, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE modifier END
    FROM layers JOIN pg_type t ON t.oid = layers.type
    WHERE t.typtype = 'd' OR t.typinput = 'array_in'::regproc
),
indexes AS (
    SELECT i.*, i.indisunique AND i.indimmediate AND i.indisvalid AND i.indexprs IS NULL AND i.indpred IS NULL AS is_key,
           ARRAY(SELECT attnum FROM unnest(i.indkey::int2[]) WITH ORDINALITY k (attnum, at)
                 WHERE at <= i.indnkeyatts AND attnum > 0 ORDER BY at) AS plain,
           ARRAY(SELECT refobjsubid::int2 FROM pg_depend
                 WHERE classid = 'pg_class'::regclass AND objid = i.indexrelid AND refobjsubid > 0) AS used
    FROM pg_index i WHERE i.indrelid = to_regclass(:table)
),
constraints AS (SELECT * FROM pg_constraint WHERE conrelid = to_regclass(:table))
SELECT json_build_object(
    'oid', c.oid::bigint,
    'name', c.relname,
    'schema', n.nspname,
    'is_on_search_path', pg_table_is_visible(c.oid),
    'kind', c.relkind,
    'version', (:version),
    'privileges', ARRAY(SELECT p FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) p WHERE has_table_privilege(c.oid, p)),
    'user', quote_ident(current_user),
    'is_owned', pg_has_role(c.relowner, 'USAGE'),
    'has_row_security', row_security_active(c.oid),
    'has_policy', EXISTS (SELECT FROM pg_policy p, unnest(p.polroles) r
                          WHERE p.polrelid = c.oid AND p.polpermissive AND p.polcmd <> 'r'
                            AND CASE r WHEN 0 THEN true ELSE pg_has_role(r, 'USAGE') END),
    'is_unlogged', EXISTS (SELECT FROM pg_class JOIN tree USING (oid) WHERE relpersistence = 'u' AND relkind = 'r'),
    'has_children', c.relhassubclass,
    'has_rules', c.relhasrules,
    -- The bit for UPDATE is 4, and those for INSERT and DELETE are 8 and 16.
    'takes_updates', pg_relation_is_updatable(c.oid, true) & 4 <> 0,
    'has_triggers', EXISTS (SELECT FROM pg_trigger JOIN tree ON tgrelid = tree.oid
                            WHERE NOT tgisinternal AND tgenabled <> 'D' AND (tgtype & 1 = 1 OR tgnewtable IS NOT NULL OR tgoldtable IS NOT NULL)),
    'has_rules_in_partitions',
        EXISTS (SELECT FROM pg_constraint JOIN tree ON conrelid = tree.oid WHERE tree.oid <> c.oid AND conislocal AND contype IN ('c', 'f', 'x'))
        OR EXISTS (SELECT FROM pg_index JOIN tree ON indrelid = tree.oid JOIN pg_class i ON i.oid = indexrelid
                   WHERE tree.oid <> c.oid AND indisunique AND NOT i.relispartition),
    'has_deferrable', EXISTS (SELECT FROM pg_trigger JOIN tree ON tgrelid = tree.oid WHERE tgdeferrable),
    -- Built-in functions and operators have no entries here.
    'calls_user_functions', EXISTS (
        SELECT FROM pg_depend WHERE refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass) AND (classid, objid) IN (
            SELECT 'pg_constraint'::regclass::oid, oid FROM constraints WHERE contype = 'c'
            UNION ALL SELECT 'pg_attrdef'::regclass, oid FROM pg_attrdef WHERE adrelid = c.oid
            UNION ALL SELECT 'pg_class'::regclass, c.oid)),
    'parents', ARRAY(SELECT confrelid::bigint FROM constraints WHERE contype = 'f'),
    'foreign_columns', ARRAY(SELECT unnest(conkey) FROM constraints WHERE contype = 'f'),
    'generating_columns', ARRAY(
        SELECT p.refobjsubid FROM pg_attribute a
        JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
        JOIN pg_depend p ON (p.classid, p.objid) = ('pg_attrdef'::regclass, d.oid)
                         OR (p.classid, p.objid, p.objsubid) = ('pg_class'::regclass, c.oid, a.attnum)
        WHERE a.attrelid = c.oid AND a.attgenerated <> '' AND p.refclassid = 'pg_class'::regclass AND p.refobjid = c.oid),
    'checks', ARRAY(SELECT json_build_object('sql', pg_get_expr(conbin, conrelid), 'columns', coalesce(conkey, '{}'))
                    FROM constraints WHERE contype = 'c'),
    'indexes', ARRAY(SELECT json_build_object(
        'is_primary', indisprimary, 'is_key', is_key, 'excludes', indisunique OR indisexclusion,
        'columns', CASE WHEN indexprs IS NULL AND indpred IS NULL THEN plain ELSE plain || used END)
        FROM indexes WHERE indisunique OR indisexclusion OR indexprs IS NOT NULL),
    'columns', ARRAY(
        SELECT json_build_object(
            'number', a.attnum,
            'name', a.attname,
            'not_null', a.attnotnull,
            'is_generated', a.attgenerated <> '' OR c.relkind = 'v' AND NOT c.relhastriggers
                            AND pg_relation_is_updatable(c.oid, false) = 28 AND NOT pg_column_is_updatable(c.oid, a.attnum, false),
            'is_partition_key', EXISTS (SELECT FROM pg_partitioned_table p JOIN tree ON p.partrelid = tree.oid
                                        JOIN pg_attribute k ON k.attrelid = p.partrelid AND k.attnum = ANY (p.partattrs::int2[])
                                        WHERE k.attname = a.attname),
            'identity', nullif(a.attidentity::text, ''),
            'default', CASE WHEN a.attidentity <> '' THEN format('nextval(%L)', pg_get_serial_sequence(c.oid::regclass::text, a.attname))
                            ELSE coalesce(pg_get_expr(d.adbin, d.adrelid), pg_get_expr(t.typdefaultbin, 0)) END,
            'loose_collation', (SELECT oid::regcollation::text FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic),
            'type', ARRAY(
                SELECT json_build_object(
                    'builtin', CASE WHEN y.typnamespace = 'pg_catalog'::regnamespace THEN y.typname END,
                    'is_domain', y.typtype = 'd', 'is_enum', y.typtype = 'e', 'modifier', l.modifier, 'delimiter', y.typdelim,
                    'sql', format_type(y.oid, l.modifier), 'unlimited_sql', format_type(y.oid, -1))
                FROM layers l JOIN pg_type y ON y.oid = l.type WHERE l.attnum = a.attnum ORDER BY l.depth))
        FROM pg_attribute a
        JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = to_regclass(:table)
