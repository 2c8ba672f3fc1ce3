dist_doc_DATA = conf/paramd.conf
